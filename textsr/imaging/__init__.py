"""Reading, writing, resizing and measuring images."""
