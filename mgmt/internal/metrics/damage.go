package metrics

func (s *scrape) damage() {
	trouble := s.Store.Trouble()
	s.one(ownPrefix+"damage_found_total", "Times that the node has found damaged data.", float64(trouble.Found))
	s.one(ownPrefix+"damage_lost_messages_total", "Messages that it has given up as damaged.", float64(trouble.Lost))
	s.one(ownPrefix+"damage_notices", "Notices of damage that the operator has not cleared.", float64(len(trouble.Notices)))
	s.one(ownPrefix+"replicas_rebuilding", "Damaged replicas that are being rebuilt on the node.", float64(len(trouble.Rebuilding)))
}
