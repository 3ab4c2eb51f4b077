// Package durability holds the tests that hurt a real mount: kills, power cuts, a
// full disk and a low limit on open files. TOPICFS_SOAK=1 chooses their long form.
package durability
