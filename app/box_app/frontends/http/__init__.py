"""What the front ends that speak HTTP share. It knows none of them."""
