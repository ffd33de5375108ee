"""Evidence that the promises hold when things go wrong. See docs/campaign.md."""
