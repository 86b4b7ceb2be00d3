"""The host plugins that ship with agl. They reach the host only as anyone's plugin can."""
