"""Code shared by the commands in scripts/. Each module imports only the libraries that it needs."""
