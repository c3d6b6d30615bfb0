"""What a backend and its array library must provide, and how they are found."""
