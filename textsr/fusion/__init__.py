"""The search for the weights of an ensemble of enhancers. The caller supplies the OCR scorer."""
