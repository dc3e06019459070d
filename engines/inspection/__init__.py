"""What is learnt about ops by trying them: definitions, listings, support and self-tests."""
