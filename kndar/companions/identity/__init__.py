"""Open-set person identification: match a recording to an enrolled person, or reject it as unknown."""
