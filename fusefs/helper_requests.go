package fusefs

// helperFilter answers the requests by which the helper acts out a change to a key,
// so that they raise inotify events and change nothing. It passes all others on.
type helperFilter struct{ *filesystem }
