#pragma once

/* An exported descriptor keeps its memory alive, and we do not see it being closed. */
void handles_notice_closed_exports(void);
