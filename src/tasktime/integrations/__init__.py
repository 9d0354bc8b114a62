"""tasktime inside other programs. Each integration needs the extra of its own name."""
