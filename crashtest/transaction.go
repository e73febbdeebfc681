package crashtest

import "errors"

var transactions = Row{Name: "transactions", Delicate: true, queues: []queue{{name: "tasks"}}, clients: []session{(*worker).transact}}

// transact commits a few transactions, and may abandon the last.
func (w *worker) transact() error {
	if err := w.ch.Tx(); err != nil {
		return err
	}
	return w.repeat(6, func() error {
		tx, err := w.prepare()
		if err != nil {
			return err
		}
		switch w.rand.IntN(12) {
		case 0:
			return errHangUp
		case 1:
			// The commit shows that the rollback has left nothing behind.
			if err := errors.Join(w.ch.TxRollback(), w.ch.TxCommit(), w.close()); err != nil {
				return err
			}
			return errHangUp
		}
		return w.commit(tx)
	})
}

func (w *worker) prepare() (*transaction, error) {
	tx := &transaction{}
	for range w.rand.IntN(3) {
		e, d, err := w.get(w.queues["tasks"], false)
		if e != nil {
			tx.acked = append(tx.acked, e)
			err = d.Ack(false)
		}
		if err != nil {
			return nil, err
		}
	}
	for range w.rand.IntN(6) {
		entries, _, err := w.publish(w.anyRoute(), absent)
		if err != nil {
			return nil, err
		}
		tx.published = append(tx.published, entries...)
	}
	return tx, nil
}

func (w *worker) commit(tx *transaction) error {
	return w.request(func() {
		w.inDoubt[tx] = struct{}{}
		for _, e := range tx.published {
			e.stored = unknown
			e.mayBeGone = e.queue.purges > 0
		}
		for _, e := range tx.acked {
			e.mayBeGone = true
		}
	}, func() error {
		w.delicate()
		return w.ch.TxCommit()
	}, func() {
		delete(w.inDoubt, tx)
		w.promise(tx.published)
		if w.vouches() {
			forget(tx.acked)
		}
	})
}
