"""Other programs at either end: the user's own agent, its gateway, and a served bundle."""
