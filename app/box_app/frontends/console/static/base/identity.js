// Who is logged in. It only decides which buttons to show: the service checks every call.

import { get } from "./api.js";

const ROLES = ["read", "use", "manage", "admin"];

export let identity = null;

export async function learnIdentity(signal) {
  identity = await get("/v1/console/identity", signal);
}

export const may = (role) => ROLES.indexOf(identity.role) >= ROLES.indexOf(role);
export const isOperator = () => may("admin") && (identity.boxes?.includes("*") ?? true);
