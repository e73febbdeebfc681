// One process, so that every case shares one node and one browser.

import './cases/access.js';
import './cases/everyday.js';
import './cases/administration.js';
import './cases/diagnosis.js';
import './cases/repair.js';
import './cases/links.js';
import './cases/hostile.js';
import './cases/behaviour.js';
