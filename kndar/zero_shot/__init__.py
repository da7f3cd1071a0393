"""The zero-shot model, whose id is `starter`: rules for the face, and text prompts for the hands."""
