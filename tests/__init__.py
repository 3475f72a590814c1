# A regular package, so that no installed package named `tests` can hide this one.
