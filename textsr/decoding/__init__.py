"""Decoding CTC posteriors into words: beam search, the word prior, and fusion of several recognizers."""
