"""Values as flat fields, as rows and as JSON answers. The rules are in `domain`; this package only spells them."""
