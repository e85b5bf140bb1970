"""The operators and checks that several vendors' packs share."""
