"""The matchers of `fuse`. Each finds out what a subgraph computes, and drafts the standard operator for it."""
