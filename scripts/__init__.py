"""Programs for people who work on agl. They are not part of the package."""
