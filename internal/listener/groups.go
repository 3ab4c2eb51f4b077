package listener

// groupHandlers answers the requests about consumer groups.
func groupHandlers() []handler { return nil }
