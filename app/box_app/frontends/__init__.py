"""The protocols that Box speaks. Each translates its own into calls of the facade."""
