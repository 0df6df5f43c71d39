"""Each module proposes changes for one cause. None imports another, or a constraint."""
