"""The built-in recipes, the schema of each kind of recipe, and their loader."""
