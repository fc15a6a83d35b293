"""The serializers behind the output formats."""
