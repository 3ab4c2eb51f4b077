// Package budget bounds the memory that callers can make the process hold: in all, for each kind of holder and for each user.
package budget

import (
	"math"
	"sync"

	"topicfs/internal/base/fault"
)

const (
	// Small is the most that an open file may hold uncharged. The limit on open files bounds the sum of such amounts.
	Small = 16 << 10
	// Uncharged is the largest batch that costs nothing: a little over Kafka's default max.message.bytes.
	Uncharged = 1<<20 + 64<<10

	// A user who holds no more than modestBytes may draw on spareBytes beyond the limit,
	// so that everyday programs go on whatever others hold.
	modestBytes = 1 << 20
	spareBytes  = 16 << 20
)

// Budget divides a Pool among users. It is safe for concurrent use.
type Budget struct {
	pool         *Pool
	limit        int64
	what, remedy string

	mu     sync.Mutex
	held   int64
	byUser map[uint32]int64
}

// New returns a budget of up to so many bytes of a pool. what names them in a refusal, which has the remedy.
func New(pool *Pool, limit int64, what, remedy string) *Budget {
	return &Budget{pool: pool, limit: limit, what: what, remedy: remedy, byUser: map[uint32]int64{}}
}

// Held is how much all users hold.
func (b *Budget) Held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}

// Account is one user's use of a Budget. The zero Account has no limit.
type Account struct {
	budget *Budget
	user   uint32
	whole  bool
}

// For returns a user's account. With whole it may take all of the budget, and otherwise
// half of what the other users leave.
func (b *Budget) For(user uint32, whole bool) Account { return Account{b, user, whole} }

// Take claims n bytes, or fails with fault.OverLimit and claims none. n may be negative.
func (a Account) Take(n int) error { return a.change(int64(n), true) }

// Force claims n bytes that it is too late to refuse.
func (a Account) Force(n int) { _ = a.change(int64(n), false) }

// Give hands back n bytes that were claimed.
func (a Account) Give(n int) { a.Force(-n) }

// Room is the most that a Take could claim now.
func (a Account) Room() int {
	if a.budget == nil {
		return math.MaxInt32
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return int(a.share() - a.budget.byUser[a.user])
}

func (a Account) change(n int64, mayRefuse bool) error {
	b := a.budget
	if b == nil || n == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	own := b.byUser[a.user] + n
	if mayRefuse && n > 0 && own > a.share() {
		return fault.OverLimit.Errorf("%s would take over the %d bytes that user %d may hold, of a limit of %d for all",
			b.what, a.share(), a.user, b.limit).Remedy("%s", b.remedy)
	}
	b.pool.Force(int(n))
	b.held += n
	b.byUser[a.user] = own
	if own == 0 {
		delete(b.byUser, a.user)
	}
	return nil
}

// share is the most that the user may hold now. It needs mu.
func (a Account) share() int64 {
	b := a.budget
	own := b.byUser[a.user]
	left, inPool := b.limit-(b.held-own), own+int64(b.pool.Room())
	modest := max(min(modestBytes, b.limit, min(left, inPool)+spareBytes), 0)
	if !a.whole {
		left /= 2
	}
	return max(min(left, inPool), modest)
}

// Claim is what one holder has taken from an Account. It serves one goroutine at a time.
type Claim struct {
	Account Account
	bytes   int
}

// Set makes the claim so many bytes, or fails and leaves it. A Small one counts as none.
func (c *Claim) Set(bytes int) error { return c.set(bytes, true) }

// Force is Set for bytes that it is too late to refuse.
func (c *Claim) Force(bytes int) { _ = c.set(bytes, false) }

func (c *Claim) set(bytes int, mayRefuse bool) error {
	if bytes <= Small {
		bytes = 0
	}
	err := c.Account.change(int64(bytes-c.bytes), mayRefuse)
	if err == nil {
		c.bytes = bytes
	}
	return err
}

// Release gives all of the claim back.
func (c *Claim) Release() { c.Force(0) }
