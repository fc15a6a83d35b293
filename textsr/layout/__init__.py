"""Page layout analysis: line detection, orientation, skew, columns and tables, for any line recognizer."""
