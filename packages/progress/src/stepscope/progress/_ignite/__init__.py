"""All that touches ignite. Nothing here imports it until a bar is attached."""
