package main

import (
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"
)

// Routes take turns this short, so that the machine's moods reach all of them alike.
const requestsInTurn = 20

type roundTrips struct {
	tally
	P50 float64 `json:"p50"`
	P99 float64 `json:"p99"`
}

// latency reports each route's round trips in µs, with one request in flight.
func latency(given job) {
	pool, producers := readPool(given), make([]*producer, len(given.Routes))
	for number, to := range given.Routes {
		producers[number] = newProducer(to, pool)
	}

	debug.SetGCPercent(-1)
	times := make([][]float64, len(producers))
	for len(times[0]) < given.Requests {
		for _, number := range rand.Perm(len(producers)) {
			for range requestsInTurn {
				producers[number].fill()
				start := time.Now()
				refuse("Produce", producers[number].roundTrip())
				times[number] = append(times[number], time.Since(start).Seconds()*1e6)
			}
		}
	}

	results := make([]roundTrips, len(producers))
	for number, taken := range times {
		slices.Sort(taken)
		results[number] = roundTrips{producers[number].tally, taken[len(taken)/2], taken[len(taken)*99/100]}
	}
	report(results)
}
