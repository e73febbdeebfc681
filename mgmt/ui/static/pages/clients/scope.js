// Which clients a list shows.

import { path } from '../../lib/api.js';
import { chosenVHost, may } from '../../lib/session.js';

/** Narrows a list of clients to the chosen vhost. @param {string} list */
export const ofChosenVHost = (list) => (chosenVHost() && path`vhosts/${chosenVHost()}/`) + list;

export const whoseAreShown = () => !may('monitoring') && 'You see only your own.';
