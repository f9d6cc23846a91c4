"""Messages of unusual shapes. A format's file tells if one `matches`, and rewrites it as plain `messages`."""
