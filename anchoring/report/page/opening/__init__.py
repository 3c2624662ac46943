"""The sentences that open the report, computed from its tables: what was found, and what is doubtful."""
