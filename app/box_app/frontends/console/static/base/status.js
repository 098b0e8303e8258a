// The service's status, as it was last heard.

import { get } from "./api.js";

export let status = null;

export const loadStatus = async (signal) => (status = await get("/v1/status", signal));
export const forgetStatus = () => (status = null);
export const isFleet = async (signal) => Boolean((status ?? (await loadStatus(signal))).fleet);
