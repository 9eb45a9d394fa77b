"""Times each feature through each interface that users call, beside a peer or the bare call."""
