"""Private. What a recipe needs of a device, worked out from the model's shape alone."""
