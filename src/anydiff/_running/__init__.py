"""Running the user's function: by which route, with which checks, and whose fault a failure is."""
