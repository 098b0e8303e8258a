"""Named images: keeping them, importing them and building them."""
