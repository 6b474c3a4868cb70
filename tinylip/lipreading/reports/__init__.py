"""Results for people to look at: a web page, pictures and subtitled video."""
