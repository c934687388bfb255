"""What runs inside the watched process. It imports no framework until the script has."""
