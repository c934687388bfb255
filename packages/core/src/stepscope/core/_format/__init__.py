"""The recording format: what writers and readers must agree on."""
