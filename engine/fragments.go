package engine

import "topicfs/internal/base/fault"

// KeepFragment sets aside the start of so many bytes that were written to a path of the mounted topic and not stored.
// They go when the topic does. It returns the name of the file that has them.
func (t *Topic) KeepFragment(path, cause string, start []byte, size int) (string, error) {
	if info := t.Info(); info.Deleted {
		return "", fault.TopicDeleted(info.Name)
	}
	return t.engine.KeepFragment(path, cause, start, size)
}

// KeepFragment is Topic.KeepFragment for a topic that cannot be looked up now.
func (e *Engine) KeepFragment(path, cause string, start []byte, size int) (string, error) {
	if err := e.checkWritable(); err != nil {
		return "", err
	}
	return e.source.Fragments().Keep(e.opts.Now(), path, cause, start, size)
}

// ForgetFragments durably removes what KeepFragment has set aside for a path.
func (t *Topic) ForgetFragments(path string) error {
	if err := t.engine.checkWritable(); err != nil {
		return err
	}
	return t.engine.source.Fragments().Forget(path)
}
