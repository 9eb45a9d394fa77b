"""What the engine knows of model providers' HTTP APIs and errors."""
