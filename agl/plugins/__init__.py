"""The plugins that ship with agl. Each is exported from `agl`, and loads when first used."""
