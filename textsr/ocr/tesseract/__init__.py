"""The Tesseract engines and their language data."""
