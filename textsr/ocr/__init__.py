"""OCR engines and their language data."""
