"""The engine `textsr`: the text detector, and textsr's own line recognizer."""
