"""What capture writes and loading reads. These numbers and names are part of the format."""
