// Package archive holds the tests of a real mount with a real S3 server. TOPICFS_SOAK=1 chooses their long form.
// The tests that need a week to pass, or a fault at one exact request, are in internal/source/archived.
package archive
