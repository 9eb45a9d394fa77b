"""Code that several integrations share. It is not part of the public API."""
