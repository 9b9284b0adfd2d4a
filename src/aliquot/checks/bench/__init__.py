"""What sharing a card costs. All but `node` also runs where only the standard library is."""
