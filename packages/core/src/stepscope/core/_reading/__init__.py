"""Reading a recording, be it live, finished or damaged."""
