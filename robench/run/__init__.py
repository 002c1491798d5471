"""One job from start to end: identity, resume, ranks, transfer and export."""
